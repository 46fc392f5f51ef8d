"""What a check or an export tells its user: findings, value infos and their text."""
