// Package integration tests cellproxy as its users meet it, in front of real
// Redis servers. docs/testing.md says where those come from.
package integration
