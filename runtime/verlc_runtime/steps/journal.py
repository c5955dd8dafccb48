from verlc_runtime.trainer.run_logger import RunLogger

Journal = RunLogger  # forwarded
