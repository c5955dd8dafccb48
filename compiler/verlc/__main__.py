from verlc.cli.main import main

main()
