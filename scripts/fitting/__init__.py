"""The measurements that the bundled profiles are fitted on and checked against, and the fits."""
