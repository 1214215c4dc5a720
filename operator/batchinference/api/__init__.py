"""The BatchInference resource: its models, its rules, its CRD and its mapping to engine flags."""
