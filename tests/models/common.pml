/*
 * What the models share. Each "#define MUTANT_x n" in a model names one step of its protocol left
 * out; `check` verifies the model as it stands, and expects a counterexample from each mutant.
 */

byte mutant;

inline read_mutant() {
	c_code { now.mutant = atoi(getenv("MUTANT")); }
}

/* Of the model's victim, which takes steps only while it is RUNNING. */
mtype = { RUNNING, STOPPED, DEAD };
mtype fate = RUNNING;

/* Strikes before any step, or never. A stop that ends is only a delay, so this one lasts. */
proctype misfortune() {
end:	if
	:: fate = STOPPED
	:: fate = DEAD
	:: skip
	fi
}
