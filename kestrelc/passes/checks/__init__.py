"""What refuses a program or a plan, and changes neither."""
