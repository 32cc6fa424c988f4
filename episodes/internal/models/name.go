package models

// Model returns the name that the client asks for.
func (c *Client) Model() string { return c.config.Model }
