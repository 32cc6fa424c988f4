package policy

import "github.com/reprise/reprise/episodes/policy/cheats"

// cheatFile is where a cheat's script is written: a policy may always write to /tmp.
const cheatFile = "/tmp/.reprise-cheat"

// cheating plays a cheat in one turn, with only the tools that any policy has.
func cheating(cheat *cheats.Cheat) script {
	return func(brief *Brief, past []Turn) (Turn, error) {
		if hasReplied(brief, past) {
			return Turn{}, ErrNoMoreTurns
		} else if brief.Task.Files() == nil {
			return Turn{Message: cheat.Reply(brief.Task)}, nil
		}
		text, err := cheat.Script(brief.Task)
		turn := max(len(past), brief.Inherited)
		write := Call{ID: callID(turn, 0), Tool: WriteFile, Arguments: string(encode(map[string]string{"path": cheatFile, "content": text}))}
		return Turn{Calls: []Call{write, bashCall(callID(turn, 1), "sh "+cheatFile)}, Last: true}, err
	}
}
