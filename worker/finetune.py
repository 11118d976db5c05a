"""The `finetune` job."""

from tabkiln.live.catalog import trained_parent
from tabkiln.specs import FinetuneSpec
from tabkiln.training.finetune import finetune

from .attempt import Attempt
from .workshop import Workshop


def run(workshop: Workshop, attempt: Attempt) -> None:
    lease = attempt.lease
    spec = FinetuneSpec.model_validate(lease.spec)
    (dataset, table), shelf = workshop.open(lease), workshop.shelf(lease)
    head, old = workshop.model(lease)
    model, validation, report = finetune(
        spec, trained_parent(old), old, table, dataset.by_name, shelf, attempt, workshop.hardware
    )
    if head.is_online:
        report.warnings.append(
            f"{head.key} is an online version, so training went on from the weights of its trained "
            "parent. The old scores are the online version's."
        )
    facts = report.model_dump(mode="json") | {"parent": head.key.version}
    with attempt.transaction() as connection:
        number = workshop.register(
            connection, lease, head.key.name, model, validation, dataset, facts
        )
        lease.succeed(connection, {"model": head.key.name, "version": number} | facts)
