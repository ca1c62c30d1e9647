# The image for rayjob.yaml and cronjob.yaml. From the root of the checkout:
#   docker build -f cluster/Dockerfile -t IMAGE .
# On Linux, torch's wheels bring CUDA's libraries, so GPUs need only the host's driver.
# Ray and pymetis have no wheels for Python 3.15.
FROM python:3.14-slim

# KubeRay's health checks call wget. Triton needs a C compiler to launch GPU kernels.
RUN apt-get update \
    && apt-get install -y --no-install-recommends gcc libc6-dev wget \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md constraints.txt /src/
COPY lgcn_dist /src/lgcn_dist
# Not into a virtual environment, whose PATH a login shell would drop.
RUN pip install --no-cache-dir --constraint /src/constraints.txt '/src[s3]' 'ray[default]' && rm -r /src

# numba caches its compiled code in the home folder.
RUN useradd --create-home --uid 1000 lgcn
USER 1000
WORKDIR /home/lgcn
CMD ["lgcn-dist", "--help"]
