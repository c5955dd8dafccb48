"""A vLLM plugin of the tests, for what must be patched before `vllm_on_cpu` is imported."""


def register():
    """From 0.36, vLLM has a model runner without Triton only for CPUs that are not x86."""
    from vllm.platforms import CpuArchEnum, current_platform

    if hasattr(current_platform, "uses_standalone_cpu_model_runner"):
        type(current_platform).get_cpu_architecture = classmethod(lambda cls: CpuArchEnum.OTHER)
