name: validate_all
