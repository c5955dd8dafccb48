"""The command line. Each verb is a module with a click `command`, loaded only when it is asked for."""
