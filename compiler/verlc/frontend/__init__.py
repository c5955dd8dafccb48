"""Reading what users write, whatever the release: bash, YAML, Hydra's command line, and project folders."""
