// Numbers in the form of the data's own column, such as $5,100.41 or 440.3%. The form is described
// in tasks/numbers/form.py. A label is always a number's plain text, such as "5100.41" or "4.403".
import { data } from "./dom.js";

const form = data.numberForm;
const OTHER_MARK = { ".": ",", ",": "." };
const AMBIGUOUS = /^[1-9]\d{0,2}([.,])\d{3}$/; // In 19,105 the mark may be of either kind.
const NUMBER_PARTS = /^(?<sign>[+-]?)(?<digits>[\d.,]+)(?:e(?<exponent>[+-]?\d+))?$/;

// Returns the digits of the label's size, in the column's unit. `whole` has commas between groups.
function digitsOf(label) {
  const format = new Intl.NumberFormat(form.lakhs ? "en-IN" : "en-US", {
    style: form.per_cent ? "percent" : "decimal",
    maximumSignificantDigits: 21,
  });
  const text = format.format(Math.abs(Number(label))).replace("%", "");
  const [whole, fraction = ""] = text.split(".");
  return { whole, fraction };
}

// Joins the digits with the column's decimal mark, its unit, and its way to write a negative.
function writeInForm(label, whole, fraction) {
  const size = fraction ? whole + form.decimal + fraction : whole;
  if (Number(label) >= 0) return form.prefix + size + form.suffix;
  const prefix = form.negative_prefix ?? `-${form.prefix}`;
  const suffix = form.negative_suffix ?? form.suffix;
  return prefix + size + suffix;
}

export function showNumber(label) {
  const { whole, fraction } = digitsOf(label);
  const grouped = whole.replaceAll(",", form.thousands);
  return writeInForm(label, grouped, fraction.padEnd(form.decimals, "0"));
}

// With no thousands mark and never three decimals, no reader can take one mark for the other.
export function unambiguousNumber(label) {
  const { whole, fraction } = digitsOf(label);
  const decimals = fraction.length === 3 ? `${fraction}0` : fraction;
  return writeInForm(label, whole.replaceAll(",", ""), decimals);
}

// Returns whether the digits are a valid number if `decimal` is the decimal mark.
function isValidWith(decimal, digits) {
  const thousands = `\\${OTHER_MARK[decimal]}`;
  const grouped = `[1-9]\\d{0,2}(${thousands}\\d{2,3})*${thousands}\\d{3}`;
  const startsWithDigit = "(?=.?\\d)"; // After the decimal mark, if that comes first.
  return new RegExp(`^${startsWithDigit}(\\d*|${grouped})(\\${decimal}\\d*)?$`).test(digits);
}

// Returns the decimal mark of these digits, or undefined if they can be read in two ways or in none.
function decimalMark(digits) {
  const ambiguousMark = AMBIGUOUS.exec(digits)?.[1];
  if (!ambiguousMark) {
    return [form.decimal, OTHER_MARK[form.decimal]].find((mark) => isValidWith(mark, digits));
  }
  const columnGroupsThousands = form.thousands in OTHER_MARK;
  const columnHasSuchDecimals = ambiguousMark === form.decimal && !form.whole;
  return columnGroupsThousands || columnHasSuchDecimals ? form.decimal : undefined;
}

function withoutSpacing(text) {
  const lowerCase = text.normalize("NFKC").toLowerCase();
  return lowerCase.replace(/[\s'’]/g, "");
}

// Removes the column's unit, and writes a negative with a leading minus.
function withoutUnit(typed) {
  return withoutSpacing(typed)
    .replace(withoutSpacing(form.prefix), "")
    .replace(withoutSpacing(form.suffix), "")
    .replace("−", "-")
    .replace(/^\((.*)\)$|^([^-].*)-$/, "-$1$2"); // Accountants write (5) or 5-.
}

// Reads what a person typed, with or without the unit. Returns {label}, or else {problem} in words.
export function readNumber(typed) {
  const parts = NUMBER_PARTS.exec(withoutUnit(typed))?.groups ?? {};
  const { sign, digits = "", exponent = "0" } = parts;
  const decimal = decimalMark(digits);
  if (decimal) {
    const plain = digits.replaceAll(OTHER_MARK[decimal], "").replace(decimal, ".");
    // Moving the exponent divides a per cent by 100 with no rounding error.
    const power = Number(exponent) - (form.per_cent ? 2 : 0);
    const number = Number(`${sign}${plain}e${power}`);
    if (Number.isFinite(number)) return { label: String(number) };
  } else if (AMBIGUOUS.test(digits)) {
    const whole = digits.replace(/[.,]/, "");
    const advice = `Type ${whole} for the whole number, or ${digits}0 for the decimal.`;
    return { problem: `${digits} is ambiguous. ${advice}` };
  }
  const example = showNumber(form.per_cent ? "0.125" : "1250.5");
  return { problem: `Type a number such as ${example}.` };
}
