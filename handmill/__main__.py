from handmill.cli import main

main()
