// What a person can say of a row. A choice is a label as text, or one of these.
export const NONE = -1; // The example belongs to no class.
export const SKIP = -2;
export const WITHDRAWN = -3; // Any earlier choice no longer stands.

export const isLabel = (choice) => typeof choice === "string" || choice === NONE;
