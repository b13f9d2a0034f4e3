# The tests mount a framework's packages at /opt/framework: to copy them in would take minutes.
ARG BASE_IMAGE=python:3.11-slim

FROM ${BASE_IMAGE}
COPY scripts /app
WORKDIR /app
ENV PATH=/opt/framework/bin:$PATH PYTHONUNBUFFERED=1
# What a distribution's package of sshd would set up.
RUN useradd --system sshd && mkdir -p /var/empty \
 && printf '#!/bin/sh\nexec /opt/framework/bin/sshd -o "SetEnv PATH=$PATH" "$@"\n' > /usr/sbin/sshd \
 && chmod +x /usr/sbin/sshd
