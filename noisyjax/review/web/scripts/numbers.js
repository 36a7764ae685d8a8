// Numbers in the form of the data's own column, such as $5,100.41 or 440.3%. See number_form.py.
import { data } from "./dom.js";

const form = data.numberForm;
const OTHER_MARK = { ".": ",", ",": "." };
const UNCLEAR = /^[1-9]\d{0,2}([.,])\d{3}$/; // Such as 19,105.

function written(label, thousands, fewestDecimals) {
  const number = Number(label);
  const digits = new Intl.NumberFormat(form.lakhs ? "en-IN" : "en-US", {
    style: form.per_cent ? "percent" : "decimal",
    maximumSignificantDigits: 21,
  }).format(Math.abs(number));
  const [whole, fraction = ""] = digits.replace("%", "").split(".");
  const decimals = fraction.padEnd(fewestDecimals(fraction), "0");
  const size = whole.replaceAll(",", thousands) + (decimals && form.decimal + decimals);
  if (number >= 0) return form.prefix + size + form.suffix;
  return (form.negative_prefix ?? `-${form.prefix}`) + size + (form.negative_suffix ?? form.suffix);
}

export const showNumber = (label) => written(label, form.thousands, () => form.decimals);

// With no thousands mark and never three decimals, no reader can take one mark for the other.
export const unambiguousNumber = (label) =>
  written(label, "", (fraction) => (fraction.length === 3 ? 4 : 0));

function spelledWith(decimal) {
  const group = `\\${OTHER_MARK[decimal]}`;
  const whole = `(\\d*|[1-9]\\d{0,2}(${group}\\d{2,3})*${group}\\d{3})`;
  return new RegExp(`^(?=.?\\d)${whole}(\\${decimal}\\d*)?$`);
}

// The decimal mark of these digits, or undefined if they can be read in two ways or in none.
function decimalMark(digits) {
  const mark = UNCLEAR.exec(digits)?.[1];
  if (!mark) {
    return [form.decimal, OTHER_MARK[form.decimal]].find((x) => spelledWith(x).test(digits));
  }
  const isSettled = form.thousands in OTHER_MARK || (mark === form.decimal && !form.whole);
  return isSettled ? form.decimal : undefined;
}

// What a person typed, as {label}, or else as {problem} in words. The unit may be left out.
export function readNumber(typed) {
  const compact = (text) =>
    text
      .normalize("NFKC")
      .toLowerCase()
      .replace(/[\s'’]/g, "");
  const bare = compact(typed)
    .replace(compact(form.prefix), "")
    .replace(compact(form.suffix), "")
    .replace("−", "-")
    .replace(/^\((.*)\)$|^([^-].*)-$/, "-$1$2");
  const [, sign, digits = "", exponent = "0"] =
    /^([+-]?)([\d.,]+)(?:e([+-]?\d+))?$/.exec(bare) ?? [];
  const decimal = decimalMark(digits);
  if (UNCLEAR.test(digits) && !decimal) {
    const whole = digits.replace(/[.,]/, "");
    return {
      problem: `${digits} is ambiguous. Type ${whole} for the whole number, or ${digits}0 for the decimal.`,
    };
  }
  const plain = decimal && digits.replaceAll(OTHER_MARK[decimal], "").replace(decimal, ".");
  const number = Number(`${sign}${plain}e${Number(exponent) - (form.per_cent ? 2 : 0)}`);
  if (Number.isFinite(number)) return { label: String(number) };
  return { problem: `Type a number such as ${showNumber(form.per_cent ? "0.125" : "1250.5")}.` };
}
