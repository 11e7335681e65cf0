name: validate_in_doubt
