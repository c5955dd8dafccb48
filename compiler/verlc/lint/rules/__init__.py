"""Rules on a composed config. Each module here is found by itself, and its `check(config)` runs if it has one."""
