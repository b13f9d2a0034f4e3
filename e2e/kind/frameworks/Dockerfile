# One framework, from the folder that `make framework-packages` fills. Nothing is downloaded.
ARG BASE_IMAGE=python:3.11-slim

FROM ${BASE_IMAGE}
COPY packages /opt/framework
COPY scripts /app
WORKDIR /app
ENV PATH=/opt/framework/bin:$PATH PYTHONUNBUFFERED=1
# What a distribution's package of sshd would set up.
RUN if [ -x /opt/framework/bin/sshd ]; then \
      useradd --system sshd && mkdir -p /var/empty \
      && ln -s /opt/framework/bin/sshd /usr/sbin/sshd \
      && echo "SetEnv PATH=$PATH" >> /opt/framework/etc/sshd_config; \
    fi
