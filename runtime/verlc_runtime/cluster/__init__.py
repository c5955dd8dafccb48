"""FSDP2 and vLLM as Ray actors: on a private Ray, on a cluster, or kept warm by `verlc serve`."""
