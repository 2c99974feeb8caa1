"""What calls do with the store: fetching their files, storing their results, and reading them back."""
