// Records that the page of release 0.3.0 left in this browser. They have no `version`. This is the
// page's counterpart of storage/migrate/, and the only script that knows an older record.
import { data } from "./dom.js";

// Returns whether the row was judged in that page's random sample of these very rows.
export const wasInRandomSample = (record) => record.blind?.population === data.population;

// Returns the record with its number as it would be read today, or null if that cannot be known.
// Release 0.3.0 read 1.411 € as 1.411, and left rounding errors in per cents.
export function upgradeRecord(record) {
  const isOldNumber = data.numberForm && typeof record?.choice === "string" && !record.version;
  if (!isOldNumber) return record;
  const { thousands, whole, per_cent } = data.numberForm;
  if (thousands === "." && whole) return null;
  if (!per_cent) return record;
  const rounded = Number(Number(record.choice).toPrecision(15));
  return { ...record, choice: String(rounded) };
}
