"""OmegaConf's merging and interpolation on plain maps, since importing the library takes longer than a lint."""
