"""What every layer shares: errors, requests, sampling options and settings."""
