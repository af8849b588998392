"""The long-running processes: the gateway (`cornbot run`) and a worker (`cornbot worker`)."""
