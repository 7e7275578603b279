"""Setting ctl up and keeping it going: init, doctor, the service and garbage collection."""
