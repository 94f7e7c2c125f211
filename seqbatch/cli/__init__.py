"""The command line. It parses and prints."""


def main() -> None:
    """The `seqbatch` command. Nothing is imported before it runs, so Ctrl-C is always handled."""
    try:
        from seqbatch.cli.signals import stopping_on_signals

        with stopping_on_signals():
            from seqbatch.cli.process import run

            run()
    except KeyboardInterrupt:  # It came before the handlers were set.
        raise SystemExit(130) from None
