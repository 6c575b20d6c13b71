"""Projects, and the lessons, deployments and measurements that a project can hold."""
