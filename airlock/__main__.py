from airlock.cli import main

main(prog_name="airlock")
