"""`Source`, its views, labelled axes, and the readers that formats share."""
