package main

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/agext/levenshtein"
	"github.com/alecthomas/kong"
)

// AfterApply is kong's hook between parsing and Run. It logs the slips in the environment,
// which would otherwise go unseen: a misspelled CELLPROXY_UPSTREAM gives the embedded store.
func (c *serveCommand) AfterApply(parser *kong.Kong) error {
	log, known := c.logger(), knownVariables(parser.Model.Node)
	for _, variable := range os.Environ() {
		name, value, _ := strings.Cut(variable, "=")
		if warning := variableWarning(name, value, known); warning != "" {
			log.Warn(warning)
		}
	}
	return nil
}

// knownVariables lists those of every subcommand, since one environment serves them all.
func knownVariables(root *kong.Node) []string {
	known := []string{passwordVariable, tokenVariable}
	for _, command := range root.Leaves(false) {
		for _, flag := range command.Flags {
			known = append(known, flag.Envs...)
		}
	}
	return known
}

// variableWarning says what is amiss with a variable, if anything. It never repeats the value,
// which may be a secret.
func variableWarning(name, value string, known []string) string {
	switch {
	case !strings.HasPrefix(strings.ToUpper(name), variablePrefix), setByOthers(name, value):
		return ""
	case !slices.Contains(known, name):
		remedy := "see cellproxy --help for the names"
		if meant, found := nearestVariable(name, known); found {
			remedy = "did you mean " + meant + "?"
		}
		return fmt.Sprintf("unknown variable %s is ignored: %s", name, remedy)
	case name == passwordVariable && strings.ContainsAny(value, "\r\n"):
		return name + " has a newline or CR, which clients must then send too: remove it, as with echo -n, or use --password-file"
	case name == passwordVariable && value != strings.TrimSpace(value):
		return name + " starts or ends with white space, which clients must then send too: remove it"
	case strings.ContainsAny(value, "\r\n"):
		return name + " has a newline or CR inside it: look for one at the end of a password or host that it is made from"
	}
	return ""
}

var (
	// Kubernetes gives each pod variables for every Service. These are for one that is named
	// cellproxy or cellproxy-something.
	serviceVariable = regexp.MustCompile(`^CELLPROXY_(PORT|SERVICE_)|_SERVICE_(HOST|PORT)|_PORT_\d+_(TCP|UDP|SCTP)`)
	serviceAddress  = regexp.MustCompile(`^(tcp|udp|sctp)://`)
)

// setByOthers reports whether a variable is Kubernetes's, or steers this project's tests.
func setByOthers(name, value string) bool {
	return serviceVariable.MatchString(name) ||
		strings.HasSuffix(name, "_PORT") && serviceAddress.MatchString(value) ||
		strings.HasPrefix(name, variablePrefix+"TEST_")
}

// nearestVariable finds the known name that differs least from name, among those that are
// a typing slip away from it, or that are name with words added or left out.
func nearestVariable(name string, known []string) (nearest string, found bool) {
	const maxTypos = 2
	written := strings.TrimPrefix(strings.ToUpper(name), variablePrefix)
	least := 0
	for _, candidate := range known {
		wanted := strings.TrimPrefix(candidate, variablePrefix)
		distance := levenshtein.Distance(written, wanted, nil)
		alike := distance <= maxTypos || hasWords(written, wanted) || hasWords(wanted, written)
		if alike && (!found || distance < least) {
			nearest, least, found = candidate, distance, true
		}
	}
	return nearest, found
}

func hasWords(name, words string) bool { return strings.Contains("_"+name+"_", "_"+words+"_") }
