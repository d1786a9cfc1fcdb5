"""The race, which stops asking the models that fall behind."""
