# From the checkout's root: docker build --file deploy/Dockerfile --tag driftwell:0.3.0 .
FROM python:3.14-slim-bookworm AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY models models
COPY generators generators
COPY pipeline pipeline
RUN python -m venv --without-pip /opt/driftwell
RUN python -m pip --python /opt/driftwell/bin/python install --quiet --no-cache-dir --no-compile \
    --constraint constraints.txt ".[avro,protobuf]"
# Half of the install serves only the HTML reports, `reproduce` and the estimators' scikit-learn side.
RUN python -m pip --python /opt/driftwell/bin/python uninstall --quiet --yes \
    contourpy fonttools kiwisolver matplotlib pillow scikit-learn scipy
# The libraries' own tests, Arrow's headers and RPC, and all of Plotly but the one script that the dashboard serves.
RUN cd /opt/driftwell/lib/python3.14/site-packages \
    && find . -type d -name tests -prune -exec rm -r {} + \
    && rm -r pyarrow/include pyarrow/*flight* _plotly_utils /opt/driftwell/share \
    && find plotly -type f ! -name plotly.min.js -delete
# A read-only root cannot keep bytecode, and every start would compile it again.
RUN python -m compileall -q -j 0 /opt/driftwell/lib
# Learners and targets to compile ahead, such as "auto x86-64-v3"; by default all. Others are compiled at the first start.
ARG KERNELS=""
RUN /opt/driftwell/bin/python -P -m driftwell.pipeline.precompile $KERNELS

FROM python:3.14-slim-bookworm
COPY --from=build /opt/driftwell /opt/driftwell
# Only /tmp need be writable. The kernels that suit the processor are copied into it at the start.
ENV PATH=/opt/driftwell/bin:$PATH HOME=/tmp NUMBA_CACHE_DIR=/tmp/kernels
USER 10001:10001
WORKDIR /tmp
ENTRYPOINT ["driftwell"]
CMD ["worker"]
