/** How the values of a result are written for people. */

import type { Row } from "../api";

export function isNumeric(column: string, rows: Row[]): boolean {
  const types = new Set(rows.map((row) => row[column] ?? undefined).map((value) => typeof value));
  return (types.has("number") || types.has("bigint")) && !types.has("string") && !types.has("boolean");
}

/** A column's numbers share their decimals, so that they line up. None that is not zero is written as zero. */
export function formatter(column: string, rows: Row[]): (row: Row) => string {
  const numbers = rows.map((row) => row[column]).filter((value) => typeof value === "number");
  const largest = Math.max(0, ...numbers.map(Math.abs));
  const isWhole = numbers.every(Number.isInteger);
  const fraction = /^(latitude|longitude)$/.test(column) ? 6 : largest >= 10 ? 2 : 4;
  const digits = isWhole ? 0 : fraction;
  // Years have no separator.
  const useGrouping = !isWhole || largest >= 10_000 || numbers.length === 0;
  const plain = new Intl.NumberFormat([], {
    minimumFractionDigits: digits,
    maximumFractionDigits: digits,
    useGrouping,
  });
  return (row) => {
    const value = row[column] ?? null;
    if (typeof value === "number" && value !== 0 && Math.abs(value) < 10 ** -digits) return value.toPrecision(3);
    return typeof value === "number" || typeof value === "bigint" ? plain.format(value) : `${value ?? "–"}`;
  };
}
