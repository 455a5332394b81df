# `make image` gathers rootfs/: the operator, the libraries that it links, and CA certificates.
FROM scratch
COPY rootfs /
ENV LD_LIBRARY_PATH=/libraries
USER 65532:65532
# Fails the build if a library is missing.
RUN ["/workerpool-operator", "--help"]
EXPOSE 8080
ENTRYPOINT ["/workerpool-operator"]
