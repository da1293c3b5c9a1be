"""What components are made of: protocols, records and the helpers they share."""
