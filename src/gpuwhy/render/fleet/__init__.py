"""The files that `fleet` writes beside its report."""
