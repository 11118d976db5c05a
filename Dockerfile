FROM python:3.11-slim AS build
WORKDIR /source
RUN python -m venv /opt/tabkiln
ENV PATH=/opt/tabkiln/bin:$PATH PIP_NO_CACHE_DIR=1
COPY requirements.lock .
# PyPI's build of torch carries 3 GB of CUDA libraries.
RUN pip install --no-deps --index-url https://download.pytorch.org/whl/cpu \
    --constraint requirements.lock torch
COPY . .
RUN pip install --constraint requirements.lock .

FROM python:3.11-slim
RUN useradd --uid 10001 tabkiln && install --directory --owner tabkiln --mode 700 /data
COPY --from=build /opt/tabkiln /opt/tabkiln
ENV PATH=/opt/tabkiln/bin:$PATH TABKILN_HOME=/data
USER tabkiln
VOLUME /data
EXPOSE 8000
CMD ["tabkiln", "serve", "--host", "0.0.0.0"]
