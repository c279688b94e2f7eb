"""The residuals that compare a posed hand with a person's marks and with the depth."""
