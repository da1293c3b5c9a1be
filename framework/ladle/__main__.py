from ladle.cli.commands import main

main(prog_name="ladle")
