"""Writers of compiled programs. They decide nothing."""
