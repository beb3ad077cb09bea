"""What each release offered to programs, and what users stored with it. Never edit a release."""
