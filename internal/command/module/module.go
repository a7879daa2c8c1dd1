// Package module edits Redis's descriptions of itself so that they show the
// limiter commands as redis-cell's. Nothing that is there already is doubled.
package module

import (
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/cellproxy/cellproxy/internal/resp"
)

const (
	moduleName = "redis-cell"
	infoLine   = "module:name=" + moduleName + ",ver=1,api=1,filters=0,usedby=[],using=[],options=[]\r\n"
)

// A Command is a limiter command, as COMMAND describes it.
type Command struct {
	Name string
	// Keyed says that its first argument is a key.
	Keyed bool
	// Keys returns all the keys among its arguments. Nil means at most the first.
	Keys func(args []string) []string
	// ReadOnly says that it only reads its keys.
	ReadOnly bool
	// Inspects says that it is no limiter, and writes nothing.
	Inspects bool
}

// Commands is every limiter command.
type Commands []Command

func (cs Commands) find(name string) (Command, bool) {
	i := slices.IndexFunc(cs, func(c Command) bool { return strings.EqualFold(c.Name, name) })
	if i < 0 {
		return Command{}, false
	}
	return cs[i], true
}

// Names returns the commands' names.
func (cs Commands) Names() []string {
	var names []string
	for _, c := range cs {
		names = append(names, c.Name)
	}
	return names
}

// List edits the reply to MODULE LIST.
func List(reply *resp.Value) {
	for _, module := range reply.Items {
		if name := module.Field("name"); name != nil && name.Text == moduleName {
			return
		}
	}
	reply.Items = append(reply.Items, resp.Map(
		resp.Bulk("name"), resp.Bulk(moduleName), resp.Bulk("ver"), resp.Int(1),
		resp.Bulk("path"), resp.Bulk("cellproxy"), resp.Bulk("args"), resp.Array()))
}

// ListBefore7 is List for Redis 6, which gives only a name and a version.
func ListBefore7(reply *resp.Value) {
	had := len(reply.Items)
	if List(reply); len(reply.Items) > had {
		reply.Items[had].Items = reply.Items[had].Items[:4]
	}
}

// Hello edits the reply to HELLO.
func Hello(reply *resp.Value) {
	modules, version := reply.Field("modules"), reply.Field("version")
	switch {
	case modules == nil:
	case version != nil && strings.HasPrefix(version.Text, "6."):
		ListBefore7(modules)
	default:
		List(modules)
	}
}

// Info edits the reply to INFO.
func Info(reply *resp.Value) {
	const section = "# Modules\r\n"
	if !strings.Contains(reply.Text, "\nmodule:name="+moduleName+",") {
		reply.Text = strings.Replace(reply.Text, section, section+infoLine, 1)
	}
}

// Fields7 is the length of a COMMAND entry from Redis 7 on. Before, it is 7.
const Fields7 = 10

// Entry is a COMMAND entry, with the key range given as COMMAND gives it.
func Entry(name string, arity int, flags []string, first, last int) resp.Value {
	var specs []resp.Value
	if first > 0 {
		specs = append(specs, resp.Map(
			resp.Bulk("flags"), keyFlags(slices.Contains(flags, "readonly")),
			resp.Bulk("begin_search"), resp.Map(resp.Bulk("type"), resp.Bulk("index"),
				resp.Bulk("spec"), resp.Map(resp.Bulk("index"), resp.Int(first))),
			resp.Bulk("find_keys"), resp.Map(resp.Bulk("type"), resp.Bulk("range"),
				resp.Bulk("spec"), resp.Map(resp.Bulk("lastkey"), resp.Int(min(last, 0)),
					resp.Bulk("keystep"), resp.Int(1), resp.Bulk("limit"), resp.Int(0)))))
	}
	return resp.Array(resp.Bulk(name), resp.Int(arity), statuses(flags...),
		resp.Int(first), resp.Int(last), resp.Int(min(first, 1)), resp.Set(), resp.Set(), resp.Set(specs...), resp.Set())
}

func keyFlags(readOnly bool) resp.Value {
	if readOnly {
		return statuses("RO", "access")
	}
	return statuses("RW", "access", "update")
}

func statuses(words ...string) resp.Value {
	set := resp.Set()
	for _, word := range words {
		set.Items = append(set.Items, resp.Status(word))
	}
	return set
}

// entry has as many fields as the server's own.
func (c Command) entry(like resp.Value) resp.Value {
	key := 0
	if c.Keyed {
		key = 1
	}
	access := "write"
	if c.Inspects {
		access = "readonly"
	}
	entry := Entry(c.Name, -1, []string{access, "module"}, key, key)
	if len(like.Items) > 0 {
		entry.Items = entry.Items[:min(len(like.Items), Fields7)]
	}
	return entry
}

// All edits the reply to COMMAND, and to COMMAND INFO with no names.
func (cs Commands) All(reply *resp.Value) {
	if len(reply.Items) == 0 {
		return
	}
	for _, c := range cs {
		if !slices.ContainsFunc(reply.Items, func(e resp.Value) bool { return len(e.Items) > 0 && e.Items[0].Text == c.Name }) {
			reply.Items = append(reply.Items, c.entry(reply.Items[0]))
		}
	}
}

// Sample is a command that every server has. Its entry shows the server's shape.
const Sample = "ping"

// Named edits the reply to COMMAND INFO with names and then Sample.
func (cs Commands) Named(reply *resp.Value, names []string) {
	if len(reply.Items) != len(names)+1 {
		return
	}
	sample := reply.Items[len(names)]
	reply.Items = reply.Items[:len(names)]
	for i, name := range names {
		if c, ok := cs.find(name); ok && len(reply.Items[i].Items) == 0 {
			reply.Items[i] = c.entry(sample)
		}
	}
}

// Count edits the reply to COMMAND COUNT, given the server's own reply to
// COMMAND INFO with Names. Inside MULTI or behind a blocking command the server cannot
// be asked, so the count is then one too high if it has the real module.
func (cs Commands) Count(reply *resp.Value, known resp.Value) {
	n, err := strconv.Atoi(reply.Text)
	if err != nil {
		return
	}
	for _, entry := range known.Items {
		if len(entry.Items) > 0 {
			n--
		}
	}
	*reply = resp.Int(n + len(cs))
}

// Docs edits the reply to COMMAND DOCS with names, or with none for all.
func (cs Commands) Docs(reply *resp.Value, names []string) {
	if len(names) == 0 {
		names = slices.DeleteFunc(cs.Names(), func(name string) bool { return reply.Field(name) != nil })
	}
	at := 0 // Redis answers in the order of the names
	for _, name := range names {
		if at < len(reply.Items) && strings.EqualFold(reply.Items[at].Text, name) {
			at += 2
		} else if c, ok := cs.find(name); ok {
			reply.Items = slices.Insert(reply.Items, at, resp.Bulk(c.Name), resp.Map(
				resp.Bulk("group"), resp.Bulk("module"), resp.Bulk("module"), resp.Bulk(moduleName)))
			at += 2
		}
	}
}

// Filtered edits the reply to COMMAND LIST, which took the given arguments.
func (cs Commands) Filtered(reply *resp.Value, args []string) {
	for _, c := range cs {
		listed := slices.ContainsFunc(reply.Items, func(v resp.Value) bool { return v.Text == c.Name })
		if !listed && Passes(c.Name, moduleName, args) {
			reply.Items = append(reply.Items, resp.Bulk(c.Name))
		}
	}
}

// Passes reports whether COMMAND LIST's arguments select a command that is in
// no ACL category.
func Passes(name, module string, args []string) bool {
	switch {
	case len(args) < 3:
		return true
	case strings.EqualFold(args[1], "module"):
		return module != "" && args[2] == module
	case strings.EqualFold(args[1], "pattern"):
		matched, _ := path.Match(strings.ToLower(args[2]), name) // a malformed pattern matches nothing
		return matched
	}
	return false
}

// GetKeys replaces the error with which Redis answers COMMAND GETKEYS, or
// GETKEYSANDFLAGS, for a command that it does not know.
func (cs Commands) GetKeys(reply *resp.Value, args []string, withFlags bool) {
	if len(args) == 0 || !reply.IsError() || !strings.Contains(reply.Text, "Invalid command specified") {
		return
	}
	c, ok := cs.find(args[0])
	switch {
	case !ok:
		return
	case !c.Keyed:
		reply.Text = "ERR The command has no key arguments"
		return
	case len(args) == 1:
		reply.Text = "ERR Invalid arguments specified for command"
		return
	}
	keys := args[1:2]
	if c.Keys != nil {
		keys = c.Keys(args[1:])
	}
	*reply = resp.Array()
	for _, key := range keys {
		item := resp.Bulk(key)
		if withFlags {
			item = resp.Array(item, keyFlags(c.ReadOnly))
		}
		reply.Items = append(reply.Items, item)
	}
}

// Mentioned reports whether any of names is a limiter command.
func (cs Commands) Mentioned(names []string) bool {
	return slices.ContainsFunc(names, func(name string) bool {
		_, ok := cs.find(name)
		return ok
	})
}
