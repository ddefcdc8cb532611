// Package manager is what teardown asks of the tools that install things: Helm, kapp,
// Flux, Argo CD and the rest. Each has a package below this one, and a row in package tools.
// All of it is pure: it reads a snapshot, and returns members, patches and findings.
//
// A tool installs a [Release]. Either a manager stands for the release, such as a
// Kustomization, or a record that the caller names it by, such as Helm's Secret.
// A [Tool] answers these questions about a manager:
//
//	Is this yours?                   IsManager, ManagerOf
//	What are its members?            Read, which checks each with Reader.AddMember
//	How is it stopped?               Stop
//	How do we know that it has?      Activity, IsStopped
//	How is it restored or finished?  Restore, Finish
//	Why is it stuck?                 Explain
//
// A tool with records is also an [Installer].
//
// To add a tool, embed [Defaults] in a type, write IsManager and Read, and add the row.
// Its members are exactly what the tool itself would delete. Where that cannot be told,
// call [Reader.HandOver]. Package managertest runs a tool without a cluster.
package manager
