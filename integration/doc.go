// Package integration tests cellproxy as its users meet it, in front of real
// Redis servers. Each subject is a package below this one, and docs/testing.md lists them.
package integration
