# Run `make wheels` first: the build itself downloads nothing but the base image.
ARG BASE_IMAGE=python:3.11-slim

FROM ${BASE_IMAGE} AS build
COPY wheels /wheels
# Any other wheel in wheels/plugins, such as a backend of your own, is installed too.
RUN python -m venv --without-pip /opt/grove-backends \
 && python -m pip --python /opt/grove-backends/bin/python install \
      --no-index --no-cache-dir --find-links /wheels \
      grove-backends $(find /wheels -path '/wheels/plugins/*.whl')

FROM ${BASE_IMAGE}
LABEL org.opencontainers.image.title="grove-backends" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /opt/grove-backends /opt/grove-backends
ENV PATH=/opt/grove-backends/bin:$PATH PYTHONDONTWRITEBYTECODE=1
USER 65532:65532
ENTRYPOINT ["grove-backends"]
CMD ["run"]
