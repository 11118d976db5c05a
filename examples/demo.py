"""The whole story: train, predict, find and correct a shift, and follow a stream."""

import polars as pl
from made_up import after_a_price_rise, customers

from tabkiln import Client
from tabkiln.sandbox import temporary_server


def accuracy(client: Client, model: str, rows: pl.DataFrame) -> str:
    predicted = client.predict(model, rows.drop("churned"))
    return f"{(predicted['churned'] == rows['churned']).mean():.1%}"


def train_and_predict(client: Client) -> None:
    print("\n1. Training on 5,000 made-up customers, to tell who will leave.")
    report = client.train(customers(5000, seed=1), "churned", name="churn").report
    print(f"   Cross-validated log-loss: {report.cv.mean:.3f}", end=" ")
    print(f"(always giving the average: {report.baselines.constant:.3f})")
    for column in report.left_out:
        print(f"   Left out {column.column!r}, which {column.reason}.")

    print("\n2. Predicting for customers that it has not seen.")
    new = customers(2000, seed=2)
    chances = client.predict("churn", new.head(5))["probability_yes"]
    for row, chance in zip(new.head(5).iter_rows(named=True), chances, strict=True):
        who = f"{row['tenure']:3} months, {row['plan']:5} at {row['monthly']:.2f}"
        print(f"   {who}: {chance:4.0%} likely to leave. Left: {row['churned']}")
    print(f"   Accuracy on {len(new):,}: {accuracy(client, 'churn', new)}")


def correct_a_shift(client: Client) -> None:
    new = after_a_price_rise(4000, seed=3)
    print(f"\n3. Prices rise, and many more leave. Accuracy: {accuracy(client, 'churn', new)}")
    print("\n4. Checking those customers for shift, without their labels.")
    report = client.model("churn").shift(new.drop("churned"), promote=True)
    print(f"   Verdict: {report.verdict}. {report.reason}")
    print(f"   It expects an accuracy of {report.estimated['accuracy']:.1%}.")
    print(f"   Corrected as version {report.version}. Accuracy: {accuracy(client, 'churn', new)}")


def follow_a_stream(client: Client) -> None:
    print("\n5. A rival appears, and other customers leave than before. Labels arrive as a stream.")
    model, new = client.model("churn"), customers(2000, seed=4, has_rival=True)
    print(f"   After     0 rows, accuracy: {accuracy(client, 'churn', new)}")
    for rows in (200, 800, 9000):
        receipt = model.update(customers(rows, seed=rows, has_rival=True).iter_rows(named=True))
        alarm = "  (the drift alarm rang)" if receipt.drift else ""
        print(f"   After {receipt.step:5} rows, accuracy: {accuracy(client, 'churn', new)}{alarm}")


def main() -> None:
    print("Starting the service, with its data in a temporary folder…")
    with temporary_server(progress=None) as client:
        train_and_predict(client)
        correct_a_shift(client)
        follow_a_stream(client)
    print("\n`make serve` leaves the service running, with its dashboard at http://127.0.0.1:8000.")


if __name__ == "__main__":
    main()
