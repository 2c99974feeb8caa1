apiVersion: v2
name: toolfleet
description: Workers that run an AI agent's tool calls on Kafka and Redis
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
