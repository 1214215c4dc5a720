from batchinference.cli.main import main

main()
