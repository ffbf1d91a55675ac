"""Running an application's tasks."""
