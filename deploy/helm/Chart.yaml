apiVersion: v2
name: felix-fila
description: The Felix event broker and the Fila work queue
type: application
version: 0.1.0
appVersion: 0.1.0
# For ordinals that start at 1, and the label that gives a pod its own.
kubeVersion: ">=1.28.0-0"
keywords: [messaging, queue, pubsub]
